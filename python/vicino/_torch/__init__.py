"""The operators as torch sees them: for autograd, torch.compile and torch.export."""

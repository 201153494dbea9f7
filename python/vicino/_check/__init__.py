"""`vicino check`. The parent process reads, judges and reports; only its child imports torch.

parent: job, sources, static, runner, ncu, report, page
child:  start, child, subject, settings, outputs, trials, probes, guards, timing, cost, machine
"""

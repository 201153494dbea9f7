"""Point Transformer V3 (Wu and others, CVPR 2024), and its variant in Sonata (CVPR 2025)."""

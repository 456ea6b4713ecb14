"""f under a GPyTorch kernel: reading it, tuning it, and features that stand for it."""

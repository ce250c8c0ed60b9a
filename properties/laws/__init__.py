"""What holds for any kernel or model: all that `--kernel` and `--model` run.

Each law is a function of its subject, so a paper can hold its own objects to it too.
"""

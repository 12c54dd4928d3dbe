"""Object Bank (Li, Su, Xing and Fei-Fei 2010)."""

from learnpool.encoding.object_bank.estimator import ObjectBank

__all__ = ["ObjectBank"]

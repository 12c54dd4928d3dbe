"""Where codes and features are kept while a model trains."""

from learnpool.storage.budget import Budget, Needs
from learnpool.storage.codes import CodeScale, CodeStore
from learnpool.storage.tables import ArrayTable, Table

__all__ = ["ArrayTable", "Budget", "CodeScale", "CodeStore", "Needs", "Table"]

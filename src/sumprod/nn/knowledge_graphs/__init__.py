"""Embeddings of a knowledge graph that are exact distributions over triples (Loconte et al. 2023)."""

from sumprod.nn.knowledge_graphs.model import KnowledgeGraph
from sumprod.nn.knowledge_graphs.triples import read_triples

__all__ = ["KnowledgeGraph", "read_triples"]

from tests.collections.asr.ranks.conftest import corpus

__all__ = ['corpus']

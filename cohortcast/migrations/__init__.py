"""Alembic migrations. Each released format has one file in `versions`, which never changes again."""

"""What a gateway keeps on disk: the store, its journal and outbox, kept segments and models."""

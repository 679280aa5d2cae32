"""Model API adapters behind one provider-neutral interface."""

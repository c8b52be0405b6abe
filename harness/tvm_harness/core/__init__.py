"""The frozen types that all layers share."""

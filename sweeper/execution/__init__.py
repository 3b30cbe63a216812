"""Running packs on devices. The only place that imports Ray."""

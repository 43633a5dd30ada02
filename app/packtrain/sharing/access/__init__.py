"""Who gets in at the gate's port, and what each kind of caller may ask."""

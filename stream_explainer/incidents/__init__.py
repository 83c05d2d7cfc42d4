"""From predictions to incidents, and their events."""

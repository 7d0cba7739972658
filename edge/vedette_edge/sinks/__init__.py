"""Destinations of events: stdout, the terminal, MQTT, webhooks and the alarm command."""

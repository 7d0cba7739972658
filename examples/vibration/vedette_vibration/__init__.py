"""Tell the condition of a motor from its vibration."""

"""What the traffic does to the bridge: speed, deflection and fatigue."""

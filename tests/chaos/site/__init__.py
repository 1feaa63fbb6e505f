"""What runs inside the cluster's Django processes. The variable CHAOS configures it."""

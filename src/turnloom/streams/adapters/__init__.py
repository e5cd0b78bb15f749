"""What is known of each HTTP client and SDK. They are told by what they offer, so that none becomes a dependency."""

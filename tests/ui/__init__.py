"""The UI encoders, checked with the real browser-side clients where they are installed."""

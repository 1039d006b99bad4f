"""Latency, jitter and loss. Each host applies all three to what it receives, in one lane for each peer.

On the way in they meet acknowledgements too, and they leave the root qdisc to a rate limit.
"""

"""Push to viewers: the hub, the WebSocket consumer and the SSE stream."""

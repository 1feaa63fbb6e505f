from channels.generic.websocket import AsyncWebsocketConsumer


class PlainConsumer(AsyncWebsocketConsumer):
    """The usual way to push progress: one group for each task."""

    async def websocket_connect(self, message):
        self.groups = [self.scope["url_route"]["kwargs"]["task"]]
        await super().websocket_connect(message)

    async def task_event(self, message):
        await self.send(message["body"])

from uuid import UUID

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from rest_framework import generics, pagination, permissions, serializers

from taskevents.models import Event, Task

PAGE_SIZE = 1000


class EventSerializer(serializers.ModelSerializer[Event]):
    class Meta:
        model = Event
        fields = "__all__"


class EventPagination(pagination.CursorPagination):
    """DRF's fastest paging: no count and no offset."""

    ordering = "seq"
    page_size = PAGE_SIZE


class EventList(generics.ListAPIView[Event]):
    serializer_class = EventSerializer
    pagination_class = EventPagination
    permission_classes = [permissions.IsAuthenticated]

    def get_queryset(self) -> QuerySet[Event]:
        return Event.objects.filter(task_id=self.kwargs["task_id"])


def watch(request: HttpRequest, task_id: UUID) -> HttpResponse:
    return render(request, "watch.html", {"task": Task.objects.get(pk=task_id)})

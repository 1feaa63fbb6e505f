from django.urls import path

from taskevents.api import listing, stream, views, workers

app_name = "taskevents"

urlpatterns = [
    path("", listing.ListView.as_view(), name="list"),
    path("poll/", views.PollView.as_view(), name="poll"),
    path("ticket/", views.TicketView.as_view(), name="ticket"),
    path("ws/", views.SocketView.as_view(), name="socket"),
    path("<str:task>/", views.SnapshotView.as_view(), name="snapshot"),
    path("<str:task>/rights/", views.RightsView.as_view(), name="rights"),
    path("<str:task>/events/", views.EventsView.as_view(), name="events"),
    path("<str:task>/stream/", stream.StreamView.as_view(), name="stream"),
    path("<str:task>/cancel/", views.CancelView.as_view(), name="cancel"),
    path("<str:task>/answer/", views.AnswerView.as_view(), name="answer"),
    path("<str:task>/worker/claim/", workers.ClaimView.as_view(), name="worker-claim"),
    path("<str:task>/worker/report/", workers.ReportView.as_view(), name="worker-report"),
    path("<str:task>/worker/renew/", workers.RenewView.as_view(), name="worker-renew"),
    path("<str:task>/worker/finish/", workers.FinishView.as_view(), name="worker-finish"),
]

from django.urls import path

from envhub.audits import views

app_name = "audits"
urlpatterns = [
    path("audits/<int:pk>/", views.report, name="report"),
    path("audits/<int:pk>/start/", views.start, name="start"),
    path("audits/<int:pk>/drop/", views.drop, name="drop"),
    path("runs/<int:pk>/regrade/", views.regrade, name="regrade"),
    path("runs/<int:pk>/regrade/start/", views.start_regrading, name="start-regrade"),
]

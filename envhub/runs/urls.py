from django.urls import path

from envhub.runs import views
from envhub.runs.pages import urls as pages

app_name = "runs"
urlpatterns = [
    path("runs/new/", views.new, name="new"),
    path("runs/<int:pk>/cancel/", views.cancel, name="cancel"),
    path("runs/<int:pk>/resume/", views.resume, name="resume"),
    *pages.urlpatterns,
]

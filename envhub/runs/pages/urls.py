from django.urls import path

from envhub.runs.pages import views

urlpatterns = [
    path("", views.home, name="home"),
    path("runs/", views.runs, name="list"),
    path("runs/<int:pk>/", views.run, name="run"),
    path("runs/<int:pk>/grid/", views.grid, name="grid"),
    path("runs/<int:pk>/setup/", views.setup, name="setup"),
]

from django.urls import path

from envhub.tasksets import views

app_name = "tasksets"
urlpatterns = [
    path("tasksets/", views.index, name="index"),
    path("tasksets/<str:reference>/", views.version, name="version"),
    path("tasks/<int:pk>/", views.task, name="task"),
]

from django.urls import URLPattern

app_name = "gym"
urlpatterns: list[URLPattern] = []

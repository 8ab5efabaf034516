from django.urls import URLPattern

app_name = "judges"
urlpatterns: list[URLPattern] = []

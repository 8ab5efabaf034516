from envhub.runs.pages import urls as pages

app_name = "runs"
urlpatterns = [
    *pages.urlpatterns,
]

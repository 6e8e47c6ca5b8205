from django.http import HttpRequest, HttpResponse
from django.utils.deprecation import MiddlewareMixin

# Pages show text from models and tools. Should any escape its quoting, it still cannot run.
POLICY = "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"


class ContentSecurityPolicy(MiddlewareMixin):
    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        response["Content-Security-Policy"] = POLICY
        return response

"""The OpenAPI description of our endpoints, through drf-spectacular."""

from taskevents.openapi.generator import SchemaGenerator

__all__ = ["SchemaGenerator"]

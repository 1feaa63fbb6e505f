import uuid

from django.apps import apps
from django.contrib.auth.models import AbstractBaseUser, BaseUserManager, PermissionsMixin
from django.db import models

_MIXINS = [PermissionsMixin] if apps.is_installed("django.contrib.admin") else []


class Member(AbstractBaseUser, *_MIXINS):
    """No username and no `id`. On a site with no admin, no permissions either."""

    key = models.UUIDField(primary_key=True, default=uuid.uuid4)
    email = models.EmailField(unique=True)
    organisation = models.CharField(max_length=20)

    objects = BaseUserManager()
    USERNAME_FIELD = "email"

    if _MIXINS:
        is_staff = property(lambda self: self.is_superuser)


class Invoice(models.Model):
    number = models.IntegerField()

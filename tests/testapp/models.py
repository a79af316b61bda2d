import os
import uuid

from django.db import models
from django.db.models.functions import Now


class Event(models.Model):
    """Something that a job did, or a go-ahead that a test gave."""

    label = models.TextField(db_index=True)
    pid = models.IntegerField(default=os.getpid)
    at = models.DateTimeField(db_default=Now())

    def __str__(self):
        return self.label


def note(label):
    Event.objects.create(label=label)


def notes(prefix=""):
    events = Event.objects.filter(label__startswith=prefix).order_by("pk")
    return list(events.values_list("label", flat=True))


class ActiveAccounts(models.Manager):
    def get_queryset(self):
        return super().get_queryset().filter(is_active=True)


class Account(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    name = models.TextField()
    is_active = models.BooleanField(default=True)

    objects = ActiveAccounts()

    def __str__(self):
        return self.name


class Report(models.Model):
    """An application's row that refers to a group."""

    group = models.ForeignKey("django_jobgroups.JobGroup", models.PROTECT)

    def __str__(self):
        return f"Report {self.pk}"


def group_key(kind, *args, **options):
    return kind("django_jobgroups.JobGroup", *args, null=True, related_name="+", **options)


class Upload(models.Model):
    """An application's row with the other kinds of key to a group."""

    cascade = group_key(models.ForeignKey, models.CASCADE)
    one_to_one = group_key(models.OneToOneField, models.CASCADE)
    loose_cascade = group_key(models.ForeignKey, models.CASCADE, db_constraint=False)
    do_nothing = group_key(models.ForeignKey, models.DO_NOTHING)
    set_null = group_key(models.ForeignKey, models.SET_NULL)
    many = models.ManyToManyField("django_jobgroups.JobGroup", related_name="+")

    def __str__(self):
        return f"Upload {self.pk}"

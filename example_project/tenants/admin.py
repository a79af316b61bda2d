from django.contrib import admin

from example_project.tenants.models import Membership, Organization

admin.site.register([Membership, Organization])

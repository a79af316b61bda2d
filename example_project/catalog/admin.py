from typing import TYPE_CHECKING

from django.contrib import admin

from example_project.catalog.models import Product

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Product]
else:
    ModelAdmin = admin.ModelAdmin


@admin.register(Product)
class ProductAdmin(ModelAdmin):
    list_display = ["sku", "name", "brand", "organization"]
    list_filter = ["organization"]
    search_fields = ["sku", "name", "brand"]

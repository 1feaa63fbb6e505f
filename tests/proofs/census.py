"""The test site, with a page that says what its process holds in memory."""

import gc
import sys
from collections import Counter

from django.http import JsonResponse
from django.urls import path

from tests.site.urls import urlpatterns as site_patterns


def census(request):
    gc.collect()
    objects = gc.get_objects()
    kinds = Counter(map(type, objects))
    live = {
        kind.__name__: n for kind, n in kinds.items() if str(kind.__module__).startswith("taskevents.live")
    }
    strings = {id(each): each for each in gc.get_referents(*objects) if type(each) in (str, bytes)}
    size = sum(map(sys.getsizeof, strings.values()))
    return JsonResponse({"live": live, "objects": len(objects), "bytes": size})


urlpatterns = [*site_patterns, path("census/", census)]

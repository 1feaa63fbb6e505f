from taskevents.access import Policy


class OrganisationPolicy(Policy):
    def visible(self, user, tasks):
        if user is None or not user.is_authenticated:
            return tasks.none()
        return tasks.filter(scope=user.organisation)

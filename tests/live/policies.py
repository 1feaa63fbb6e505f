from taskevents.access import Policy


class FailsForOneUser(Policy):
    """As a site's policy does when it reads the profile of a user who has none."""

    def visible(self, user, tasks):
        if getattr(user, "username", "") == "no-profile":
            raise LookupError("This user has no profile.")
        return super().visible(user, tasks)

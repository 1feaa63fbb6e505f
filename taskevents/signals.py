from django.dispatch import Signal

# Sent after the commit, with `task`, in the process that made the change. A receiver's error is only logged.
task_started = Signal()
task_ended = Signal()

# Internal, with `log`: sent under the lock when a write has consequences for the layers above.
log_changed = Signal()

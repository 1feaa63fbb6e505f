"""What `taskevents doctor` needs to send an event along every hop."""

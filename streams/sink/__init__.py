"""`disa sink`: keeps Redis in step with the action and control topics."""

"""Running a whole model here for a borrower, which the window calls Run there."""

"""The pages for staff. Their templates are in the project's `templates` folder.

`urls` names the view of each page, and `views` has a module for each part of the console. Views
are wrapped in `decorators.staff_page`, which checks the sign-in and the role. A view only reads
the request and draws the answer: the rules are in the packages that it calls, which the API calls
too.

An open page keeps itself up to date. `consumers` tells it over a WebSocket what has changed, and
its script (static/console/live.js) then fetches the page again.
"""

"""How a record looks: the live panel, and the HTML and text reports."""

"""How things are shown, whatever they are about: tables, pages and the style of figures."""

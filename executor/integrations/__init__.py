"""Our tools as an agent framework's own. Each module needs its extra, so this package imports none of them."""

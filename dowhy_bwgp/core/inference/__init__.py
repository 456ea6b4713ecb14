"""From rows and a prior to the components of a posterior."""

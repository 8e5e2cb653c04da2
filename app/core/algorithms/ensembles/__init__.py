"""Ensembles of trees grown on binned features: gradient boosting and the random forest."""

"""Upgrades the manifest of a model file that an earlier release wrote. No other code knows the old formats."""

from typing import Any

# Format 1 named each object by its Python class.
_TAGS = {
    "Affine": "affine",
    "Approximations": "reconstruction_predictions",
    "Assignments": "cluster_predictions",
    "BlendModel": "blend",
    "BoostingModel": "boosting",
    "CalibratedModel": "calibrated",
    "Calibration": "calibration",
    "Categories": "level_index",
    "ClassPredictions": "class_predictions",
    "Components": "pca_stage",
    "DeepTrees": "deep_trees",
    "EloModel": "elo",
    "Encoder": "design_encoder",
    "Forecasts": "game_predictions",
    "ForestModel": "forest",
    "HeldOut": "held_out",
    "Histogram": "histogram",
    "KMeansModel": "kmeans",
    "KStarModel": "kstar",
    "KStarRows": "kstar_rows",
    "KnnModel": "knn",
    "LinearModel": "linear",
    "LogisticModel": "logistic",
    "MlpModel": "mlp",
    "NaiveBayesModel": "naive_bayes",
    "NumberScales": "kstar_number_scales",
    "Numbers": "standardiser",
    "ObliviousTrees": "oblivious_trees",
    "Outcomes": "leaf_outcomes",
    "PcaModel": "pca",
    "Points": "points",
    "PredictionInterval": "prediction_interval",
    "Predictor": "predictor",
    "RulesModel": "rules",
    "Schema": "schema",
    "Signals": "tree_feature_encoder",
    "Squash": "asinh_scaler",
    "StagedModel": "staged",
    "TreeModel": "tree",
    "ValuePredictions": "regression_predictions",
}
_RENAMED_FIELDS = {
    "BoostingModel": {"signals": "encoder"},
    "ForestModel": {"signals": "encoder"},
    "Histogram": {"marks": "edges"},
    "Predictor": {"specimens": "background_rows"},
    "Signals": {"above": "numerators", "below": "denominators", "mirrored": "negated"},
}
# It had one class, `Feature`, for every kind of column. These fields are the ones that each kind used.
_ENCODER_FIELDS = {"number": ["decimal"], "category": ["levels"], "boolean": [], "datetime": ["date_order"]}


def upgrade_manifest(manifest: Any, version: int) -> Any:
    return _from_format_1(manifest) if version == 1 else manifest


def _from_format_1(node: Any) -> Any:
    match node:
        case {"kind": "Feature", "fields": fields}:
            kept = ["name", "optional", *_ENCODER_FIELDS[fields["type"]]]
            return {"tag": f"{fields['type']}_encoder", "fields": {name: fields[name] for name in kept}}
        case {"kind": kind, "fields": fields}:
            renamed = _RENAMED_FIELDS.get(kind, {})
            upgraded = {renamed.get(name, name): _from_format_1(value) for name, value in fields.items()}
            if scores := upgraded.get("score_histogram"):  # of the folds' models, which the served one need not share
                scores["fields"]["may_alarm"] = False
            return {"tag": _TAGS[kind], "fields": upgraded}
        case list():
            return [_from_format_1(item) for item in node]
    return node

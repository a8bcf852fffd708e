import pytest
from boosters import LightGBM, XGBoost


@pytest.fixture(params=[LightGBM, XGBoost], ids=["lightgbm", "xgboost"])
def engine(request):
    return request.param()

"""The engine and app registry for Piccolo's migration tools."""

from piccolo.conf.apps import AppRegistry

from mao_server.db.engine import DB as DB

APP_REGISTRY = AppRegistry(["mao_server.db.piccolo_app"])
